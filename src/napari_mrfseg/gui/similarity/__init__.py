"""The Similarity dock."""
