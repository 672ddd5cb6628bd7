"""Job manifests: reading them, their fault policy, and the environment of their pods."""
