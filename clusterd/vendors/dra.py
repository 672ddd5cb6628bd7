"""Tells the DRA drivers of accelerators from those of NICs, IMEX channels and the like."""

from clusterd.vendors import owner_of


def resource_of(driver: str) -> str:
    """Returns the resource of a driver's accelerators, or nothing for any other driver.

    Vendors name the driver after the resource: `gpu.example.com` for `example.com/gpu`.
    """
    kind, _, domain = driver.partition(".")
    resource = f"{domain}/{kind}"
    return resource if owner_of(resource) else ""
