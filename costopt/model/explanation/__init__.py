"""Why a row got its score: each feature's contribution, the class that it speaks for, and a row's top reasons."""
