"""Declarations with no I/O: the configuration, the contract, the manifest and small records."""
