"""What ran when: lanes, idle gaps and exposed communication."""
