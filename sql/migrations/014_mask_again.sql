-- This step masked the stored texts in Python. The later `mask_again` migration repeats it with the
-- current rules, so only its name remains.
select 1;
