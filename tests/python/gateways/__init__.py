"""`cargo xtask gateways`: large sequential transfers by each gateway, beside its yardstick."""
