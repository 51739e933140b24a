"""What users pass, turned into arrays or refused with a message that names the cause."""
