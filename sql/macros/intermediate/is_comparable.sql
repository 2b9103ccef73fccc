-- Whether `n` reviews suffice for a test. The threshold is below that of is_enough, because a small
-- sample can show a large difference, although it cannot show that there is none.
create macro is_comparable(n) as coalesce(n >= 10, false);
