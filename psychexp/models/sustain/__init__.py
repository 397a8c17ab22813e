"""SUSTAIN (Love, Medin & Gureckis, 2004): its equations, inputs and fitting."""
