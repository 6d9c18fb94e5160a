"""Puts agents together from settings and features, starts them and ends them."""
