-- Whether a period that ends on `last_day` may still gain reviews: Google Play lists a review a day
-- or two after it is written. `scraped_on` is the date of the app's last complete scrape.
-- The last 3 days before that date, or before the newest review if earlier, are provisional.
create macro is_period_provisional(last_day, scraped_on) as
coalesce(last_day > least(getvariable('latest_review_date'), scraped_on) - 3, true);
