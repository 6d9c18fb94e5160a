"""What every layer needs: errors, the user's folders, atomic writes, text and diffs."""
