"""How much of its allowance each address has used with a public key."""
