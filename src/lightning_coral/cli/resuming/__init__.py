"""What a resumed run needs, beyond what Lightning restores, to end as the unbroken run would."""
