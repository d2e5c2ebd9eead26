"""A real cluster in network namespaces, harmed at random under load whose every read is checked."""
