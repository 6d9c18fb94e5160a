"""What every layer needs: errors, the user's folders, atomic writes and text."""
