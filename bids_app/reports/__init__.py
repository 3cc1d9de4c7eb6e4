"""Pages, figures and methods text, made from written results alone."""
