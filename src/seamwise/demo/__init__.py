"""The parts of `seamwise demo`, on examples of our own making."""
