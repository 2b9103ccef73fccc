-- Whether a sample of size `n` is large enough to rank, or to report "no clear difference".
create macro is_enough(n) as coalesce(n >= 30, false);
