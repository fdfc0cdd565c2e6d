"""Fragments: the vendor libraries' view of a tile in registers. See docs/running/fragments.md."""

# ruff: noqa: F401

from emu.fragments.operations import (
    WATCH,
    CheckedMemory,
    Fragment,
    checked_addresses,
    fill_fragment,
    load_matrix_sync,
    mma_sync,
    moved,
    store_matrix_sync,
    type_of,
)
from emu.fragments.types import ORDERS, ROLES, Addresses, FragmentType, Product
