"""More training pairs from untranslated text: by a teacher (distillation), or backwards (back-translation)."""
