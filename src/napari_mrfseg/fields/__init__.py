"""Markov random fields over a shared palette: their form, learning and sampling."""
