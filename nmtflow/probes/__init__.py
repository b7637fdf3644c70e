"""Small generated tasks that test a recurrent design."""
