"""Everything that speaks HTTP: package indexes, Debian's mirrors and registries."""
