"""What a change of the installation means for the site, and how it is undone."""
