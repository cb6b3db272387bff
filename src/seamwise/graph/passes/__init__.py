"""Exact rewrites that make a graph faster, one to a module. Each changes its model in place."""
