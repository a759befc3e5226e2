"""What ran when: lanes and idle gaps."""
