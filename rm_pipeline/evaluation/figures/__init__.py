"""What one model's scores say."""
