"""Workspaces, arms, promotion and studies. All state is DVC's and git's, in the current folder."""
