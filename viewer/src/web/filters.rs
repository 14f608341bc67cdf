//! The menus that sort and filter the clip list.

use eframe::egui::{Rect, Ui};
use motiondeck_shared::quality::Fault;
use motiondeck_shared::wire::{Order, Quality, Selection};

use super::widgets::{self, Chip, ROW};

const ORDERS: [(&str, Order); 6] = [
    ("Id", Order::Id),
    ("Name", Order::Name),
    ("Longest", Order::Length),
    ("In the cache", Order::Residency),
    ("Most faults", Order::Faults),
    ("Failure rate", Order::FailureRate),
];
const A_DAY: f64 = 86_400.0;

pub fn show(ui: &Ui, row: &mut Rect, selection: &mut Selection) {
    let is_sorted = selection.order != Order::Id || selection.reversed;
    widgets::menu(&Chip::new("Sort").on(is_sorted).left(ui, row), 150.0, |ui| {
        for (name, order) in ORDERS {
            if widgets::choice(ui, name, selection.order == order) {
                selection.order = order;
                selection.reversed = false;
            }
        }
        ui.separator();
        selection.reversed ^= widgets::choice(ui, "Reversed", selection.reversed);
    });
    let is_filtered = *selection != unfiltered(selection);
    widgets::menu(&Chip::new("Filter").on(is_filtered).left(ui, row), 270.0, |ui| {
        filter(ui, selection)
    });
}

fn unfiltered(Selection { search, thresholds, order, reversed, .. }: &Selection) -> Selection {
    let search = search.clone();
    let thresholds = *thresholds;
    let order = *order;
    let reversed = *reversed;
    Selection { search, thresholds, order, reversed, ..Selection::default() }
}

fn filter(ui: &mut Ui, selection: &mut Selection) {
    widgets::heading(ui, "Quality");
    let kinds = Fault::ALL.map(|fault| (fault.name(), Quality::Has(fault)));
    for line in
        [&[("Clean", Quality::Clean), ("Flagged", Quality::Flagged)], &kinds[..3], &kinds[3..]]
    {
        one_of(ui, &mut selection.quality, line);
    }
    widgets::heading(ui, "Training");
    one_of(
        ui,
        &mut selection.failing_over,
        &[("Has failed", 0.0), ("Over 10%", 0.1), ("Over 50%", 0.5)],
    );
    widgets::heading(ui, "Cache");
    one_of(ui, &mut selection.resident, &[("Resident", true), ("Not resident", false)]);
    widgets::heading(ui, "Length (0 for any)");
    for (name, limit) in
        [("At least", &mut selection.shortest), ("At most", &mut selection.longest)]
    {
        let mut seconds = limit.unwrap_or(0.0);
        widgets::number(ui, name, &mut seconds, 0.0..=A_DAY, "s");
        *limit = (seconds > 0.0).then_some(seconds);
    }
    ui.separator();
    if widgets::choice(ui, "Clear filters", false) {
        *selection = unfiltered(selection);
    }
}

/// A line of chips. A click on the one that is on turns it off.
fn one_of<T: Copy + PartialEq>(ui: &mut Ui, chosen: &mut Option<T>, offers: &[(&str, T)]) {
    let mut row = widgets::line(ui, ROW + 2.0).shrink2([6.0, 0.0].into());
    for &(name, offer) in offers {
        let is_on = *chosen == Some(offer);
        if Chip::new(name).on(is_on).left(ui, &mut row).clicked() {
            *chosen = (!is_on).then_some(offer);
        }
    }
}
