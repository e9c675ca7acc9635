"""The administrator's commands. The hook never imports these."""
