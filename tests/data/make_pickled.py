"""Writes pickled/, the files from torch.save that the fuzzer starts from."""

from collections import OrderedDict
from pathlib import Path

import torch

FOLDER = Path(__file__).parent / "pickled"

grid = torch.arange(6.0).view(2, 3)
state = OrderedDict(grid=grid, turned=grid.t(), row=torch.nn.Parameter(grid[1]), count=torch.tensor(7))
state.note = {"version": 1}
FOLDER.mkdir(exist_ok=True)
torch.save(state, FOLDER / "legacy.bin", _use_new_zipfile_serialization=False, pickle_protocol=4)
torch.save(state | {"codes": grid.to(torch.float8_e4m3fn)}, FOLDER / "archive.bin")
