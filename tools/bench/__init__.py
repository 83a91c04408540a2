"""tsrdb beside its peers and the machine's limits. Run it with `tools/dev bench`."""
