"""What takes the place of the fault record in `support`, in a module whose subscripts cannot be out of range."""

import torch

_devices: set[torch.device] = set()  # those that have been launched on


def _launching(device: torch.device) -> torch.cuda.device:
    _devices.add(device)
    return torch.cuda.device(device)


def synchronize() -> None:
    """Waits for the kernels. None of them can meet a subscript out of range."""
    for device in list(_devices):
        torch.cuda.synchronize(device)
