"""A model that goes round in circles: noticing it, and steering it out."""
