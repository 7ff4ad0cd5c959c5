"""What wraps a policy: feature encoding, what is known of each arm, and the draw."""
