"""What two models' scores say: the verdict, weak spots and doubted labels."""
