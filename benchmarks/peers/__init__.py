"""What an expert would write with the peer libraries, as scripts of their own."""
