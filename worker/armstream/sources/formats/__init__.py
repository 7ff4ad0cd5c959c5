"""A format a file, named as `format:` names it. `decoding.Decoder` says what each must have."""
