"""The Accuracy dock."""
