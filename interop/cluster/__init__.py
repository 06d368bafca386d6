"""Real clients on a cluster that loses its leader."""
