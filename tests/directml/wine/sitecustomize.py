"""Fills the gaps in Wine's Direct3D 12 that stop DirectML. Python imports this as it starts."""

import wine_dxil
import wine_meta_commands

wine_meta_commands.answer_none()
wine_dxil.enable()
