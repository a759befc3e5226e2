"""What the screens of one session share: polling it, the header, the kernel table and the dialogs."""
