"""What the end-to-end and browser tests share. Nothing here reads the product's source."""
