-- Whether a review from `country` belongs to `segment`. Only 'local' filters by country: it
-- keeps the reviews from home_country (the setting apple.country). segments.sql defines segments.
create macro is_in_segment(segment, country) as
segment != 'local' or country = getvariable('home_country');
