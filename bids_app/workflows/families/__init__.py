"""Feature families: what each writes for a subject, and how the group level loads it."""
