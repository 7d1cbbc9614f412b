"""What is wrong with the pairs, and the training sets made from them."""
