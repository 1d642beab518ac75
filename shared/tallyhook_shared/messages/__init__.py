"""What Tallyhook tells the merchant and its users."""
