"""The Survey dock."""
