//! Topic matching: literal keys in a map, and patterns in a trie.
//!
//! The trie is run as an automaton, on all live nodes at once. A key therefore costs at most its
//! words times the nodes, however many `#` the patterns have.

use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use slab::Slab;

use super::vocabulary::{Vocabulary, WordKey};
use super::{KeyRouter, Target, Targets, for_each_key};
use crate::Message;

/// Four bytes, so that twice as many of [`TopicRouter::edges`] fit in the CPU's cache as with eight
type NodeKey = u32;

#[derive(Debug, Default)]
struct Node {
    /// Of its children in [`TopicRouter::edges`]
    word_count: u32,
    star: Option<NodeKey>,
    hash: Option<NodeKey>,
    /// Reached by `#`, so it stays live whatever words follow
    loops: bool,
    targets: Targets,
    /// The last step in which it was made live
    step: u64,
    /// The last step in which a key ended here
    matched_step: u64,
}

impl Node {
    fn is_unused(&self) -> bool {
        self.targets.is_empty()
            && self.word_count == 0
            && self.star.is_none()
            && self.hash.is_none()
    }
}

#[derive(Debug, Default)]
struct Nodes(Slab<Node>);

impl Nodes {
    fn insert(&mut self, node: Node) -> NodeKey {
        self.0.insert(node).try_into().expect("memory ends before 2^32 nodes")
    }

    fn remove(&mut self, key: NodeKey) {
        self.0.remove(key as usize);
    }
}

impl Index<NodeKey> for Nodes {
    type Output = Node;

    #[inline]
    fn index(&self, key: NodeKey) -> &Node {
        &self.0[key as usize]
    }
}

impl IndexMut<NodeKey> for Nodes {
    #[inline]
    fn index_mut(&mut self, key: NodeKey) -> &mut Node {
        &mut self.0[key as usize]
    }
}

#[derive(Debug, Default)]
pub(crate) struct TopicRouter {
    literals: KeyRouter,
    nodes: Nodes,
    /// Patterns repeat few words, so each is looked up once, in a table that stays in the cache
    vocabulary: Vocabulary,
    edges: HashMap<(NodeKey, WordKey), NodeKey>,
    /// `None` while there is no pattern
    root: Option<NodeKey>,
    step: u64,
    live: Vec<NodeKey>,
    was_live: Vec<NodeKey>,
}

/// Empty words count, but the empty key has none
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').filter(move |_| !key.is_empty())
}

fn is_pattern(key: &[u8]) -> bool {
    words(key).any(|word| matches!(word, b"*" | b"#"))
}

impl TopicRouter {
    pub(super) fn bind(&mut self, key: &[u8], target: Target) {
        if !is_pattern(key) {
            return self.literals.bind(key, target);
        }
        let mut node = *self.root.get_or_insert_with(|| self.nodes.insert(Node::default()));
        for word in words(key) {
            node = self.child(node, word).unwrap_or_else(|| self.add_child(node, word));
        }
        self.nodes[node].targets.add(target);
    }

    pub(super) fn unbind(&mut self, key: &[u8], target: Target) {
        let Some(mut node) = self.root.filter(|_| is_pattern(key)) else {
            return self.literals.unbind(key, target);
        };
        let mut path = Vec::new();
        for word in words(key) {
            let Some(child) = self.child(node, word) else { return };
            path.push((node, word));
            node = child;
        }
        self.nodes[node].targets.remove(target);
        while self.nodes[node].is_unused() {
            self.nodes.remove(node);
            let Some((parent, word)) = path.pop() else { return self.root = None };
            self.unlink_child(parent, word);
            node = parent;
        }
    }

    fn child(&self, parent: NodeKey, word: &[u8]) -> Option<NodeKey> {
        match word {
            b"*" => self.nodes[parent].star,
            b"#" => self.nodes[parent].hash,
            _ => self.edges.get(&(parent, self.vocabulary.find(word)?)).copied(),
        }
    }

    fn add_child(&mut self, parent: NodeKey, word: &[u8]) -> NodeKey {
        let child = self.nodes.insert(Node { loops: word == b"#", ..Node::default() });
        let node = &mut self.nodes[parent];
        match word {
            b"*" => node.star = Some(child),
            b"#" => node.hash = Some(child),
            _ => {
                node.word_count += 1;
                self.edges.insert((parent, self.vocabulary.add_use(word)), child);
            }
        }
        child
    }

    fn unlink_child(&mut self, parent: NodeKey, word: &[u8]) {
        let node = &mut self.nodes[parent];
        match word {
            b"*" => node.star = None,
            b"#" => node.hash = None,
            _ => {
                node.word_count -= 1;
                self.edges.remove(&(parent, self.vocabulary.remove_use(word)));
            }
        }
    }

    /// Returns how many keys and nodes it looked at
    #[inline]
    pub(super) fn route(&mut self, message: &Message, each: &mut impl FnMut(Target)) -> usize {
        let (step_before, mut visit_count) = (self.step, 0);
        let key_count = for_each_key(message, |key| {
            self.literals.route(key, each);
            if self.root.is_none() {
                return;
            }
            visit_count += self.run(key);
            for &node in &self.live {
                let node = &mut self.nodes[node];
                // Once for a message, however many of its keys the pattern matches.
                if std::mem::replace(&mut node.matched_step, self.step) <= step_before {
                    node.targets.for_each(each);
                }
            }
        });
        key_count + visit_count
    }

    /// Leaves in `live` the nodes at which `key` ends, and returns how many it went through
    fn run(&mut self, key: &[u8]) -> usize {
        let mut visit_count = 0;
        self.begin_step();
        self.enliven(self.root);
        for word in words(key) {
            self.begin_step();
            visit_count += self.was_live.len();
            let mut word_key = None;
            for at in 0..self.was_live.len() {
                let key = self.was_live[at];
                let Node { loops, star, word_count, .. } = self.nodes[key];
                self.enliven(loops.then_some(key));
                self.enliven(star);
                if word_count > 0
                    && let Some(word) = *word_key.get_or_insert_with(|| self.vocabulary.find(word))
                {
                    self.enliven(self.edges.get(&(key, word)).copied());
                }
            }
        }
        visit_count
    }

    fn begin_step(&mut self) {
        self.step += 1;
        std::mem::swap(&mut self.live, &mut self.was_live);
        self.live.clear();
    }

    /// Makes a node live, and with it the `#` that may follow it and match nothing
    #[inline]
    fn enliven(&mut self, mut next: Option<NodeKey>) {
        while let Some(key) = next {
            let node = &mut self.nodes[key];
            if node.step == self.step {
                return;
            }
            node.step = self.step;
            self.live.push(key);
            next = node.hash;
        }
    }
}
