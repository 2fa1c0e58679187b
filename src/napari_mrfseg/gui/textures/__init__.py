"""The Textures dock."""
