"""The state behind a viewer's docks. `Workspace` is the facade; its parts never import it."""

lazy from napari_mrfseg.gui.workspace.facade import Workspace, workspace

__all__ = ["Workspace", "workspace"]
