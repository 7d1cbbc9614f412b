"""How a policy could game a reward."""
