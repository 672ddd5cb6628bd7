"""Carries out the server's orders to reset devices, to reboot the node and to check it."""
